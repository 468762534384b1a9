"""The messages of proto/deviceplugin.proto."""

from pluginwatcher._proto import messages

globals().update(messages("deviceplugin.proto"))
