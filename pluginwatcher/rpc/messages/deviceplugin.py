"""The messages of proto/deviceplugin.proto."""

from pluginwatcher.rpc.messages import messages

globals().update(messages("deviceplugin.proto"))
