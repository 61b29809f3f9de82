# Embeds the texts in texts/, which holds Parquet with `id` and `text`, with Xenova/all-MiniLM-L6-v2 from Hugging Face.
#   slatemill run examples/embed/job.yaml --code examples/embed
apiVersion: slatemill.dev/v1alpha1
kind: MapReduceJob
metadata: {name: embed}
spec:
  pip: [huggingface_hub==2.8.0, numpy==2.4.6, onnxruntime==1.32.0, tokenizers==1.0.1]
  inputs:
    # A model is slow, so a task gets little text.
    - {name: texts, paths: [texts/], format: parquet, columns: [id, text], splitSize: 64Ki}
  steps:
    - name: vectors
      from: [texts]
      map: {python: "embed:Embed", batch: 32, args: {model: Xenova/all-MiniLM-L6-v2}}
  outputs:
    - {from: vectors, path: out/embed/, format: parquet, overwrite: true}
