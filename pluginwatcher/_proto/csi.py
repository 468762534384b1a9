"""The messages of proto/csi.proto."""

from pluginwatcher._proto import messages

globals().update(messages("csi.proto"))
