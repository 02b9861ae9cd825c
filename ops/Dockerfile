# Debian, not Alpine: the CEL library has no musl build.
FROM python:3.12-slim

COPY pyproject.toml constraints.txt README.md /source/
COPY contracts /source/contracts
COPY journal /source/journal
COPY services /source/services
COPY pytest_interlock /source/pytest_interlock
COPY examples /source/examples
RUN pip install --no-cache-dir --constraint /source/constraints.txt '/source[console,mcp,models,notify,oidc,tracing]' \
    && rm -rf /source \
    && useradd --uid 1000 --create-home interlock \
    && install -d -o interlock /project /project/.interlock /project/signing /secrets

# Replace these with your own project.
COPY examples/refund/ /project/
COPY ops/compose/interlock.yaml ops/compose/prepare.py /project/

USER 1000
WORKDIR /project
CMD ["interlock", "--help"]
