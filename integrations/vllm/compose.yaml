services:
  vllm:
    image: vllm/vllm-openai:v0.35.0
    command:
      - ${MODEL:-Qwen/Qwen2.5-7B-Instruct}
      - --generation-config=vllm
      - --logprobs-mode=raw_logprobs
      - --gpu-memory-utilization=0.85
    ipc: host  # PyTorch shares tensors through shared memory.
    ports:
      - 127.0.0.1:8000:8000
    volumes:
      - models:/root/.cache/huggingface
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: 1
              capabilities: [gpu]
    healthcheck:
      test: [CMD, python3, -c, "import urllib.request; urllib.request.urlopen('http://localhost:8000/health')"]
      interval: 10s
      start_period: 20m  # The first start downloads the model.

  app:
    build:
      context: ../..
      dockerfile: integrations/vllm/Dockerfile
    environment:
      BASE_URL: http://vllm:8000/v1
      MODEL: ${MODEL:-Qwen/Qwen2.5-7B-Instruct}
    volumes:
      - models:/root/.cache/huggingface
    depends_on:
      vllm:
        condition: service_healthy

volumes:
  models:
