"""The messages of proto/dra.proto."""

from pluginwatcher._proto import messages

globals().update(messages("dra.proto"))
