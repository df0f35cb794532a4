# Every Tenure command in one image. From the checkout's root:
#   docker build --file deploy/Dockerfile --tag tenure .
FROM python:3.11-slim-bookworm AS build
COPY . /src
WORKDIR /src
RUN python -m venv /opt/tenure \
 && /opt/tenure/bin/pip install --no-cache-dir --constraint constraints.txt .

FROM python:3.11-slim-bookworm
COPY --from=build /opt/tenure /opt/tenure
# A new volume takes the owner of the folder that it is mounted on.
RUN useradd --system --uid 900 --home-dir /var/lib/tenure tenure \
 && install -d -o tenure -m 700 /var/lib/tenure /var/lib/tenure-agent
ENV PATH=/opt/tenure/bin:$PATH TENURE_HOME=/var/lib/tenure
USER 900
WORKDIR /tmp
VOLUME /var/lib/tenure
CMD ["tenure", "--help"]
