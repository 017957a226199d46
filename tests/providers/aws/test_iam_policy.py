import re
from pathlib import Path

import botocore.session

from nodescaler.providers import aws
from tests.support.aws import ALLOWED, LOADER


def test_the_policy_allows_exactly_the_calls_in_the_code():
    """Every call goes through the region, by its IAM name. The `cloud` fixture checks the calls really made."""
    source = "".join(path.read_text() for path in Path(aws.__file__).parent.glob("*.py"))
    assert set(re.findall(r'"([a-z0-9]+:[A-Z]\w+)"', source)) == ALLOWED.keys()


def test_every_action_exists_and_only_reads_reach_other_clusters_groups():
    session = botocore.session.get_session()
    session.register_component("data_loader", LOADER)
    for action, statement in ALLOWED.items():
        service, operation = action.split(":")
        assert operation in session.get_service_model(service).operation_names
        assert operation.startswith(("Describe", "Get")) != ("Condition" in statement)
