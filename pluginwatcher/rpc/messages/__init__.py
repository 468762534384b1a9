"""Message classes, loaded from the committed descriptor set into a private pool.

Generated modules would clash with a user's own csi.v1 or v1beta1 modules, and would demand the
newest protobuf. Each sibling module fills itself from the pool; its stub gives the types.
"""

from pathlib import Path

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_pool = descriptor_pool.DescriptorPool()
_descriptors = Path(__file__).with_name("descriptors.pb").read_bytes()
for _file in descriptor_pb2.FileDescriptorSet.FromString(_descriptors).file:
    _pool.AddSerializedFile(_file.SerializeToString())


def messages(file: str) -> dict[str, object]:
    declared = _pool.FindFileByName(file).message_types_by_name
    return {name: message_factory.GetMessageClass(type_) for name, type_ in declared.items()}
