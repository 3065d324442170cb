"""One timed run, as the command line names it."""

from pathlib import Path

_SAMPLING = {"temperature": float, "repetition_penalty": float, "logprobs": int}


class Run:
    """BATCH, and then any of: ,requests=N (in place of --requests) ,trace=FILE (in place of
    --traces) ,load=FILE (lines of {"tokens": [...]} that the corpus starts with) ,slowdown=N (the
    engine's thread takes N times as long) ,draft=N (one of vLLM's own heads drafts only so many
    of its --draft tokens). With --traces also: ,unforced (the model chooses its own
    tokens, so its forecasts are used). With --questions also: ,temperature=T
    ,repetition_penalty=P ,logprobs=N and ,schema=FILE (every answer must fit that JSON schema).
    With --draftd also: ,cuda (the daemon is on the engine's GPU) ,dead (it is killed first) ,faults
    (it is killed, restarted, frozen and resumed) and ,FLAG=VALUE (its flag, such as
    cpu-threads=4)."""

    def __init__(self, text: str) -> None:
        batch, *words = text.split(",")
        self.text, self.batch = text, int(batch)
        values = dict(word.split("=", 1) for word in words if "=" in word)
        switches = {word for word in words if "=" not in word}
        if self.batch < 1 or switches - {"cuda", "dead", "faults", "unforced"}:
            raise ValueError(text)
        self.requests = int(values.pop("requests", 0))
        self.draft = int(values.pop("draft", 0))
        self.sampling = {
            name: kind(values.pop(name)) for name, kind in _SAMPLING.items() if name in values
        }
        self.slowdown = float(values.pop("slowdown", 1))
        self.schema = Path(values.pop("schema")) if "schema" in values else None
        self.trace = Path(values.pop("trace")) if "trace" in values else None
        self.load = Path(values.pop("load")) if "load" in values else None
        self.dead, self.faults = "dead" in switches, "faults" in switches
        self.is_forced = "unforced" not in switches
        self.needs_own_daemon = bool(values or switches - {"unforced"})
        self.flags = ["--device=" + ("cuda" if "cuda" in switches else "cpu")]
        self.flags += [f"--{flag}={value}" for flag, value in values.items()]
