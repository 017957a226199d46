"""Each case needs a process in which nothing has been imported yet."""

import subprocess
import sys


def printed(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.strip()


def test_the_operator_imports_only_the_two_generated_models_that_kopf_names():
    code = """
import sys, nodescaler.controller.process, kopf
kopf.get_default_registry()
print(sum(".client.models." in name or ".client.api." in name for name in sys.modules))
"""
    assert printed(code) == "2"


def test_the_whole_library_is_still_there_for_whoever_asks():
    code = """
import nodescaler.kube.loaders, kubernetes_asyncio
from kubernetes_asyncio.client import CoreV1Api
print(kubernetes_asyncio.client.models.V1Pod(kind="Pod").kind, kubernetes_asyncio.watch.Watch.__name__)
"""
    assert printed(code) == "Pod Watch"
