#!/bin/sh
# Runs MiniLM, or any model with BERT's three inputs, on IREE's runtime alone:
#
#   convert-model hf://sentence-transformers/all-MiniLM-L6-v2 -o minilm.iree --emit iree
#   examples/iree/embed.sh minilm.iree "101 7592 2088 102" --output=@embeddings.npy
#
# The second argument is the token ids of one text. Further ones go to iree-run-module.
set -eu
folder=$1 ids=$2
shift 2
shape="1x$(($(echo "$ids" | wc -w)))xi64"

# input_ids, attention_mask and token_type_ids. A single number fills its tensor.
exec iree-run-module --module="$folder/model.vmfb" --parameters=model="$folder/weights.irpa" --function=main \
  --input="$shape=$ids" --input="$shape=1" --input="$shape=0" "$@"
