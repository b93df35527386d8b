# yaml-language-server: $schema=../../schemas/suite.schema.json
description: >-
  A server that speaks OpenAI's protocol, against the checkpoint that its model was made from, alone and under load.
  Give its address as --var url=http://127.0.0.1:8080/v1. For another model than SmolLM2-135M-Instruct, add
  --var checkpoint=hf://OWNER/REPO@REVISION or a folder.

vars:
  url: null
  name: ""                                 # the served model, if there are several
  api_key: ""
  checkpoint: hf://HuggingFaceTB/SmolLM2-135M-Instruct@12fd25f77366fa6b3b4b768ec3050bf629380bac
  prompts: ../llm/prompts.tsv              # model-written; or any table with a column `prompt`, of texts or chats
  max_gap: 0.6                             # for 8 bits; 0.1 suits 16 or 32
  users: [1, 4]
  rate: 1                                  # requests a second
  max_latency_ms: 60000                    # it is loose, since that depends on the machine

defaults:
  runtime: openai
  options: {url: "${url}", name: "${name}", api_key: "${api_key}"}
  reference: {model: "${checkpoint}", runtime: transformers}
  dataset: {format: text, file: "${prompts}", column: prompt, tokenizer: "${checkpoint}", chat: true, batch: 4}
  generate: {max_new_tokens: 24}
  compare: {mode: generation, max_gap: "${max_gap}"}

cases:
  - name: answers-like-its-checkpoint
    description: The server counts the same tokens in each chat, and the checkpoint could have given each answer.

  - name: holds-with-users
    description: Each user sends a request as soon as the last is answered. Every answer is judged.
    tags: [load]
    matrix: {users: "${users}"}
    benchmark: {requests: "${users}", iterations: 16, percentile: 90, max_latency_ms: "${max_latency_ms}"}

  - name: holds-at-a-rate
    description: Requests arrive at random, however slow the server is. Every answer is judged.
    tags: [load]
    benchmark: {rate: "${rate}", iterations: 16, percentile: 90, max_latency_ms: "${max_latency_ms}"}
