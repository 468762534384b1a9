"""The messages of proto/dra.proto."""

from pluginwatcher.rpc.messages import messages

globals().update(messages("dra.proto"))
