# `sar-guard serve`, with the default models inside. See docs/guides/proxy.md.
FROM python:3.11-slim
WORKDIR /app
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY sar_guard sar_guard
# For a GPU, or a model that needs torch: --build-arg EXTRAS=serving,local
ARG EXTRAS=serving
RUN pip install --no-cache-dir --constraint constraints.txt ".[$EXTRAS]" && useradd --create-home guard
USER guard
RUN python -c "from sar_guard import SARGuard; SARGuard().warm_up()"
ENV SAR_GUARD_HOST=0.0.0.0
EXPOSE 8080
HEALTHCHECK --start-period=60s CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8080/health')"]
ENTRYPOINT ["sar-guard", "serve"]
