# A patch for Argo CD's ConfigMap argocd-cm.
data:
  resource.customizations.health.nodescaler.dev_NodeGroup: &health |
    local conditions = {}
    for _, condition in ipairs(obj.status and obj.status.conditions or {}) do
      conditions[condition.type] = condition
    end
    local ready, active = conditions.Ready, conditions.Active
    if not ready or (obj.kind ~= "AutoscalerStatus" and ready.observedGeneration ~= obj.metadata.generation) then
      return {status = "Progressing", message = "waiting for the operator"}
    end
    -- A group that is full or backed off is doing what it was told, and must not fail a sync.
    for _, name in ipairs({"Ready", "Healthy", "Discovered"}) do
      if conditions[name] and conditions[name].status == "False" then
        return {status = "Degraded", message = conditions[name].message}
      end
    end
    if active and active.reason == "Paused" then
      return {status = "Suspended", message = active.message}
    end
    return {status = "Healthy", message = (active and active.status == "False" and active or ready).message}
  resource.customizations.health.nodescaler.dev_AutoscalerPolicy: *health
  resource.customizations.health.nodescaler.dev_AutoscalerStatus: *health
