# docker build -f examples/Dockerfile -t kimcnn-web .
# docker run -p 127.0.0.1:8000:8000 -v "$PWD/saved_models/mr:/model:ro" kimcnn-web
FROM python:3.12-slim
WORKDIR /app
COPY deploy/requirements-runtime.txt .
RUN pip install --no-cache-dir -r requirements-runtime.txt gunicorn
COPY setup.cfg pyproject.toml README.md LICENSE source/
COPY kimcnn_tf source/kimcnn_tf
RUN pip install --no-cache-dir --no-deps ./source
COPY examples/precompile.py examples/web_service.py ./
# Code for a generic processor runs on every host, so no container has to compile at its start.
# If all your hosts have AVX2, `--build-arg CPU=x86-64-v3` is faster.
ARG CPU=generic
ENV NUMBA_CPU_NAME=$CPU NUMBA_CPU_FEATURES="" NUMBA_CACHE_DIR=/app/compiled
# Numba reads its cache only if it may also write there.
RUN python precompile.py && chown -R nobody $NUMBA_CACHE_DIR
USER nobody
# --preload loads the model once, before the workers are forked.
CMD ["gunicorn", "--bind=0.0.0.0:8000", "--workers=2", "--preload", "web_service:make_app('/model')"]
