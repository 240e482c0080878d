"""The protobuf messages that tensorboard does not ship, with just the fields that are read here."""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format
from tensorboard.compat.proto import meta_graph_pb2, tensor_shape_pb2

# The field numbers are those of TensorFlow's saved_model.proto and tensor_bundle.proto.
_FILE = f"""
name: "scopefuse/tensorflow.proto"  package: "scopefuse"  syntax: "proto3"
dependency: ["{meta_graph_pb2.DESCRIPTOR.name}", "{tensor_shape_pb2.DESCRIPTOR.name}"]
message_type {{
  name: "SavedModel"
  field {{ name: "saved_model_schema_version" number: 1 type: TYPE_INT64 }}
  field {{ name: "meta_graphs" number: 2 type_name: ".tensorboard.MetaGraphDef" label: LABEL_REPEATED }}
}}
message_type {{
  name: "BundleHeader"
  field {{ name: "num_shards" number: 1 type: TYPE_INT32 }}
  field {{ name: "endianness" number: 2 type: TYPE_INT32 }}
}}
message_type {{
  name: "BundleEntry"
  field {{ name: "dtype" number: 1 type: TYPE_INT32 }}
  field {{ name: "shape" number: 2 type_name: ".tensorboard.TensorShapeProto" }}
  field {{ name: "shard_id" number: 3 type: TYPE_INT32 }}
  field {{ name: "offset" number: 4 type: TYPE_INT64 }}
  field {{ name: "size" number: 5 type: TYPE_INT64 }}
  field {{ name: "slices" number: 7 type: TYPE_BYTES label: LABEL_REPEATED }}
}}
"""
_messages = (
    descriptor_pool.Default()
    .AddSerializedFile(text_format.Parse(_FILE, descriptor_pb2.FileDescriptorProto()).SerializeToString())
    .message_types_by_name
)
SavedModel: Any = message_factory.GetMessageClass(_messages["SavedModel"])
BundleHeader: Any = message_factory.GetMessageClass(_messages["BundleHeader"])
BundleEntry: Any = message_factory.GetMessageClass(_messages["BundleEntry"])
