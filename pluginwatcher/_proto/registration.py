"""The messages of proto/registration.proto."""

from pluginwatcher._proto import messages

globals().update(messages("registration.proto"))
