"""A team's own evaluation of a private benchmark. It knows nothing of earlyeval.

Usage: nightly.py LLM_URL PROMPT_FILE FOLDER
"""

import csv
import sys
from pathlib import Path

from openhands.sdk import LLM, Agent, Conversation
from openhands.sdk.conversation.exceptions import ConversationRunError
from openhands.sdk.conversation.response_utils import get_agent_final_response


def passes(number, url, prompt, folder):
    llm = LLM(model="openai/gpt-4o", base_url=url, api_key="x", num_retries=0)
    conversation = Conversation(
        Agent(llm=llm, tools=[]),
        workspace=folder,
        persistence_dir=folder / f"sum-{number}",
        tags={"task": f"sum-{number}"},
        visualizer=None,
    )
    conversation.send_message(f"{prompt} What is {number} + {number}?")
    try:
        conversation.run()
    except ConversationRunError:
        return False
    return get_agent_final_response(conversation.state.events) == str(2 * number)


if __name__ == "__main__":
    url, prompt, folder = sys.argv[1], Path(sys.argv[2]).read_text(), Path(sys.argv[3])
    rows = [(f"sum-{number}", passes(number, url, prompt, folder)) for number in range(60)]
    with (folder / "results.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("task", "resolved"), *rows])
