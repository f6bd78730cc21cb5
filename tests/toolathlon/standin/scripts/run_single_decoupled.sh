set -e
docker run --name "toolathlon-finalpool-${1#*/}-0-0"
uv run main.py "$TOOLATHLON_OPENAI_BASE_URL" "$3" "${1#*/}"
