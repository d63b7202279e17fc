import pytest

from tests.harness import eventually
from tests.providers.model import CACHED_TOKENS, INPUT_TOKENS, OUTPUT_TOKENS

# The model that answers, and its list prices for a million tokens: input, cached input, output.
MODELS = {
    "openai_chat": ("gpt-5", 1.25, 0.125, 10),
    "openai_responses": ("gpt-5", 1.25, 0.125, 10),
    "anthropic": ("claude-sonnet-4-5", 3, 0.3, 15),
}


@pytest.fixture
def served(provider):
    """The calls, input tokens and output tokens that the mock has served in this test."""
    before = len(provider.replies)
    return lambda: (n := len(provider.replies) - before, n * INPUT_TOKENS, n * OUTPUT_TOKENS)


def counted(usage):
    return usage["calls"], usage["input_tokens"], usage["output_tokens"]


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("model", MODELS)
def test_each_call_counts_once(start, served, model, streamed):
    modes = ["messages-tuple", "events"] if streamed else ["values"]
    turn = start("delegating", "weather Cached", model, stream_mode=modes).join()
    usage = turn.usage()
    assert counted(usage) == turn.totals() == served() == (4, 44, 28)
    name, input_price, cached_price, output_price = MODELS[model]
    cached = 2 * CACHED_TOKENS  # Of the two calls that asked for the forecast.
    cost = ((44 - cached) * input_price + cached * cached_price + 28 * output_price) / 1e6
    assert (usage["cached_tokens"], usage["cost_usd"]) == (cached, pytest.approx(cost))
    assert usage["reasoning_tokens"] == (12 if model == "openai_responses" else 0)
    assert usage["by_model"].keys() == {name} and usage["by_model"][name].items() <= usage.items()
    for step in turn.steps("model"):
        assert (step["model"], step["input_tokens"], step["output_tokens"]) == (name, 11, 7)
        assert (step["time_to_first_token_ms"] is not None) == streamed


@pytest.mark.parametrize("model", ["openai_chat", "anthropic"])
def test_calls_count_once_under_the_event_protocol(start, served, model):
    config = {"configurable": {"__event_streaming_v2": True}}
    turn = start("nested", "weather Oslo", model, config=config).join()
    assert counted(turn.usage()) == served() == (2, 22, 14)
    assert all(step["time_to_first_token_ms"] for step in turn.steps("model"))


@pytest.mark.parametrize("model", ["openai_chat", "openai_responses"])
def test_a_reply_that_the_client_cannot_parse_counts(start, served, model):
    turn = start("structured", "hi", model).join()
    assert [step["status"] for step in turn.steps("model")] == ["error"]
    usage = turn.usage()
    assert counted(usage) == turn.totals() == served() == (1, 11, 7)
    assert usage["cost_usd"] == pytest.approx((11 * 1.25 + 7 * 10) / 1e6)
    assert usage["reasoning_tokens"] == (3 if model == "openai_responses" else 0)

    # In a stream of Chat Completions, the client raises before the usage has come.
    streamed = start("structured", "hi", model, stream_mode="messages-tuple").join().usage()
    wanted = (0, 1) if model == "openai_chat" else (11, 0)
    assert (streamed["input_tokens"], streamed["interrupted_calls"]) == wanted


def test_a_model_keeps_its_name_if_a_stream_gives_it_twice(start):
    turn = start("agent", "through a gateway", "openai_chat", stream_mode="messages-tuple")
    usage = turn.join().usage()
    assert (usage["by_model"].keys(), usage["unpriced_calls"]) == ({"gpt-5"}, 0)


def test_totals_are_exact_across_a_killed_worker(start, deployment, provider, served, slow):
    # With no checkpoint before the end, the second attempt pays for everything again.
    turns = [start("nested", f"weather {slow}{m}", m, durability="exit") for m in MODELS]
    eventually(lambda: all(f"{slow}{model}" in provider.released for model in MODELS))
    deployment.worker.kill()
    for model in MODELS:
        provider.released[f"{slow}{model}"].set()
    deployment.worker = deployment.start_worker()
    for turn in turns:
        assert counted(turn.join().usage()) == turn.totals() == (3, 33, 21)
        tools = [(s["attempt"], s["status"], bool(s["ended_at"])) for s in turn.steps("tool")]
        assert tools == [(1, "interrupted", False), (2, "success", True)]
    assert served() == (9, 99, 63)


def test_a_rolled_back_run_counts(start, http, served, slow, until_asked):
    turn = start("agent", f"weather {slow}", "anthropic")
    until_asked()
    turn.cancel("rollback")
    assert http.get(f"{turn.path}/steps").status_code == 404
    assert counted(turn.usage()) == turn.totals() == served() == (1, 11, 7)


def test_a_call_counts_after_its_thread_is_gone(start, client, provider, slow, until_asked):
    turn = start("late", slow)
    until_asked()
    client.threads.delete(turn.thread_id)
    provider.released[slow].set()
    eventually(lambda: turn.totals() == (1, 11, 7))


def test_a_call_that_ends_after_a_rollback_stays_with_its_thread(
    start, deployment, client, provider, slow
):
    kept, gone = turns = [start("late", city) for city in (slow, f"{slow}2")]
    eventually(lambda: {slow, f"{slow}2"} <= provider.released.keys())
    kept.cancel("rollback")
    client.threads.delete(gone.thread_id)
    for turn, city in zip(turns, (slow, f"{slow}2"), strict=True):
        provider.released[city].set()
        eventually(lambda turn=turn: turn.totals() == (1, 11, 7))
    deployment.sql("UPDATE run_steps_modelcall SET orphaned_at = orphaned_at - interval '2 days'")
    deployment.manage("shell", "-c", "from runs.steps import tasks; tasks.forget_old_steps()")
    assert counted(kept.usage()) == (1, 11, 7)
    assert not deployment.sql("SELECT FROM run_steps_modelcall WHERE run_id = %s", [gone.run_id])


def test_what_has_no_price_is_never_free(start):
    unknown, silent = (start("direct", "hi", m).join().usage() for m in ("home-made", "silent"))
    names = "calls", "input_tokens", "cost_usd", "unpriced_calls", "unmeasured_calls"
    assert [unknown[name] for name in names] == [2, 22, None, 2, 0]
    assert [silent[name] for name in names] == [2, 0, None, 2, 2]
    assert unknown["by_model"]["home-made"]["cost_usd"] is None


@pytest.mark.parametrize(("model", "steps", "calls"), [("router", 4, 2), ("caching", 2, 1)])
def test_a_reply_that_is_only_passed_on_does_not_count_again(start, model, steps, calls):
    turn = start("direct", "hi", model).join()
    assert len(turn.steps("model")) == steps
    assert counted(turn.usage()) == (calls, calls * 11, calls * 7)
