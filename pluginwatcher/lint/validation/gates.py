"""The releases in which each feature gate that changes a pod's validation is on by default.

With a gate off, the server mostly drops the field and does not look at its value.
"""

from pluginwatcher.lint.validation.invalid import since
from pluginwatcher.manifest.schema import EVERY_RELEASE

CLUSTER_TRUST_BUNDLE_PROJECTION = since("1.37")
CONTAINER_RESTART_RULES = since("1.35")
ENV_FILES = since("1.35")
HOSTNAME_OVERRIDE = since("1.35")
IMAGE_VOLUME = since("1.35")
IN_PLACE_POD_VERTICAL_SCALING = since("1.33")
JOB_MANAGED_BY = since("1.32")
MAX_UNAVAILABLE_STATEFUL_SET = since("1.37")
"""It was also on from 1.35.0 to 1.35.3."""
POD_CERTIFICATE_REQUEST = since("1.37")
POD_LEVEL_RESOURCES = since("1.34")
POD_LIFECYCLE_SLEEP_ACTION_ALLOW_ZERO = since("1.33")
PROC_MOUNT_TYPE = since("1.33")
RELAXED_DNS_SEARCH_VALIDATION = since("1.33")
RELAXED_ENVIRONMENT_VARIABLE_VALIDATION = since("1.32")
RESTART_ALL_CONTAINERS = since("1.36")
SELINUX_CHANGE_POLICY = since("1.33")
SELINUX_MOUNT = since("1.37")
SUPPLEMENTAL_GROUPS_POLICY = since("1.33")
USER_NAMESPACES_SUPPORT = since("1.33")
VOLUME_ATTRIBUTES_CLASS = since("1.34")


def without(gate: frozenset[str]) -> frozenset[str]:
    return EVERY_RELEASE - gate
