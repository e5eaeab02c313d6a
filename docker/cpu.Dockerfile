# From the repository root: docker build -f docker/cpu.Dockerfile -t tfadv:cpu .
FROM python:3.11.9-slim-bookworm

# rasterio's wheels need expat, which the slim image leaves out.
# hadolint ignore=DL3008
RUN apt-get update \
 && apt-get install --yes --no-install-recommends libexpat1 \
 && rm -rf /var/lib/apt/lists/* \
 && useradd --create-home --uid 1000 tfadv

COPY setup.py pyproject.toml README.md LICENSE /src/
COPY flags /src/flags
COPY tfadv /src/tfadv
RUN pip install --no-cache-dir "/src" tensorflow==2.22.1 keras==3.16.0

USER 1000
WORKDIR /home/tfadv
ENTRYPOINT ["tfadv"]
CMD ["--help"]
