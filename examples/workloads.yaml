# gpudoze plan examples/workloads.yaml --out plan
gpu: A100-80GB
workloads:
  train: {memory: 70G, gpus: 2, busy: 100%}

  chat: # Llama 3.1 8B
    cmd: vllm serve meta-llama/Llama-3.1-8B-Instruct --max-model-len 8192 --port ${PORT}
    parameters: 8B
    precision: bf16
    layers: 32
    kv_heads: 8
    head_size: 128
    context: 8k
    concurrency: 16
    busy: 40%
    latency: 800ms
    slo: {p95: 2s}

  embed: {memory: 3G, busy: 30%, latency: 20ms, slo: {p99: 100ms}}

  customer: {memory: 16G, busy: 30%, compute: 30%, isolation: hardware, replicas: 3}

  notebook: {memory: 40G, busy: 5%, replicas: 12}
