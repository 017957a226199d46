"""Scales Cluster API's MachineDeployments, MachineSets and MachinePools."""
