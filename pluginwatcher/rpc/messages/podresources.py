"""The messages of proto/podresources.proto."""

from pluginwatcher.rpc.messages import messages

globals().update(messages("podresources.proto"))
