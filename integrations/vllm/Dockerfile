FROM python:3.11-slim
WORKDIR /app
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY sar_guard sar_guard
RUN pip install --no-cache-dir --constraint constraints.txt .
COPY integrations/vllm/app.py .
ENTRYPOINT ["python", "app.py"]
