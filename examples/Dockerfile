# docker build -f examples/Dockerfile -t kimcnn-web .
# docker run -p 127.0.0.1:8000:8000 -v "$PWD/saved_models/mr:/model:ro" kimcnn-web
FROM python:3.12-slim
WORKDIR /app
COPY deploy/requirements-runtime.txt .
RUN pip install --no-cache-dir -r requirements-runtime.txt gunicorn
COPY setup.cfg pyproject.toml README.md LICENSE source/
COPY kimcnn_tf source/kimcnn_tf
RUN pip install --no-cache-dir --no-deps ./source
COPY examples/web_service.py .
USER nobody
ENV NUMBA_CACHE_DIR=/tmp/numba
# --preload compiles the prediction code once, before the workers are forked.
CMD ["gunicorn", "--bind=0.0.0.0:8000", "--workers=2", "--preload", "web_service:make_app('/model')"]
