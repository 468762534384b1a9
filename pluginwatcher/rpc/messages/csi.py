"""The messages of proto/csi.proto."""

from pluginwatcher.rpc.messages import messages

globals().update(messages("csi.proto"))
