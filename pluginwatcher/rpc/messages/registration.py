"""The messages of proto/registration.proto."""

from pluginwatcher.rpc.messages import messages

globals().update(messages("registration.proto"))
