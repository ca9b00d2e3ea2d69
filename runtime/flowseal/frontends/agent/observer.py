"""What an agent tells the user while it works."""

from flowseal.frontends.client.values import ToolResult


class Observer:
    """Ignores everything. The text that it is given is the model's or a tool's, unescaped."""

    def text(self, piece: str) -> None:
        """The model said a little more."""

    def retry(self, problem: str, seconds: float) -> None:
        """The turn so far is void, and the model will be asked again."""

    def call(self, tool: str, arguments: str) -> None:
        """A tool is about to be called."""

    def result(self, tool: str, result: ToolResult) -> None:
        """A call has ended."""

    def notice(self, text: str) -> None:
        """Something of ours that the user should know."""
