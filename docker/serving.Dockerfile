# The build context is the folder that `tfadv --mode=export` wrote:
# docker build -f docker/serving.Dockerfile -t tfadv:serving OUTPUT_DIR
FROM tensorflow/serving:2.19.0

COPY --chown=1000:1000 . /models/tfadv
ENV MODEL_NAME=tfadv
USER 1000
EXPOSE 8500 8501
