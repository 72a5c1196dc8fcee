"""SFT, the reward model, DPO, RLHF and GRPO, on a tiny random model."""

import json
import math
import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import transformers
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from research.cli import main
from research.core.errors import InputError, RunError
from research.core.rows import TEXT_SPEC
from research.datasets import arithmetic
from research.datasets.text import TextDataset
from research.deploy.saved import SavedRun
from research.methods import DPO, GRPO, RLHF, SFT, RewardModel
from research.nets.language.causal import CausalModel, TokenScores
from research.nets.language.scorers import Classifier, RewardScorer, WeightedRewards
from research.ops import preferences
from research.ops.tokens import PAD, pad
from research.replay import Batch
from research.sources.base import Request
from research.sources.generation import Generation
from support import build, summary, table, tiny_arguments, train, weights
from tiny import language

LN_2 = 0.693147


def close(values, expected, tolerance=1e-5):
    torch.testing.assert_close(values, torch.tensor(expected, dtype=values.dtype), atol=tolerance, rtol=0)


def logged(run, name):
    return [float(row["value"]) for row in table(Path(run, "metrics.csv")) if row["name"] == name]


def method_of(kind, **settings):
    """Without a config, which takes longer to read than the model."""
    online = {"reward": "tiny.language.letters"} if kind in (RLHF, GRPO) else {}
    return kind(TEXT_SPEC, **{"pretrained": language.model(), "max_new_tokens": 4} | online | settings)


def batch_of(**columns):
    columns = {name: torch.as_tensor(values) for name, values in columns.items()}
    is_token = columns["answer"] != PAD
    return Batch({"mask": is_token, "scored": is_token} | columns, torch.ones(columns["answer"].shape[1]))


# With ρ = (1, −1), h = 2 and βh = 0.2; −ln σ(0.2) = 0.598139, and −ln σ(−0.2) = 0.798139.
@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, 0.598139),
        ({"loss": "conservative"}, 0.9 * 0.598139 + 0.1 * 0.798139),
        ({"loss": "robust"}, (0.9 * 0.598139 - 0.1 * 0.798139) / 0.8),
        ({"loss": "ipo"}, (2 - 5) ** 2),
        ({"loss": "ipo", "average_over_tokens": True}, (1 / 1 + 1 / 2 - 5) ** 2),
    ],
)
def test_dpos_losses(settings, expected):
    method = method_of(DPO, **settings)
    method.model.forward = lambda *_, **__: TokenScores(torch.tensor([[[-1.0, -1.5]], [[0.0, -2.5]]]), None)
    answer = torch.tensor([[[5, 6]], [[PAD, 7]]])
    terms = method.terms(None, answer, answer != PAD, torch.tensor([[-2.0, -3.0]]))
    close(terms["loss"], [expected])
    close(terms["preference_accuracy"], [1])


def test_group_advantages_and_the_adaptive_weight():
    rewards = torch.tensor([[1.0, 0, 0, 0], [0.1, 0.1, 0.1, 0.1]])
    close(preferences.group_advantages(rewards, False), [[0.75, -0.25, -0.25, -0.25], [0] * 4], 0)
    close(preferences.group_advantages(rewards, True), [[1.5, -0.5, -0.5, -0.5], [0] * 4], 1e-3)
    steered = preferences.steered_kl_weight(torch.tensor(0.15), torch.tensor([0.0, 6.6, 60]), 6, 0.5)
    close(steered, [0.135, 0.1575, 0.165])


UNEQUAL = [[5, 6], [PAD, 7], [PAD, 8]]  # answers of one token and of three


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"reduction": "answer"}, -(1.2 / 1 + (-0.8 - 1 - 2) / 3) / 2),
        ({"reduction": "constant"}, -(1.2 - 3.8) / (2 * 4)),
        ({"reduction": "token"}, -(1.2 - 3.8) / 4),
        ({"reduction": "token", "clip_high": 0.28}, -(1.28 - 3.8) / 4),
        ({"reduction": "token", "mask_unfinished": True}, -1.2),
        # π_ref is 1, so with q = π, each token adds 1/q + ln q − 1.
        ({"reduction": "token", "kl_weight": 0.5}, 2.6 / 4 + 0.5 * (0.193147 + 0.306853 + 0 + 0.193147) / 4),
    ],
)
def test_grpos_reductions_and_clipping(settings, expected):
    method = method_of(GRPO, **{"kl_weight": 0} | settings)
    zeros = torch.zeros(3, 2)
    columns = {"advantage": [[1.0, -1.0]], "ended": [[True, False]], "log_prob": zeros, "reference": zeros}
    batch = batch_of(prompt=[[1, 1]], answer=UNEQUAL, **columns)
    method.model.forward = lambda *_: TokenScores(torch.tensor([[2, 0.5], [1, 1], [1, 2]]).log(), None)
    method.before_update(batch)
    close(method.training_step(batch, 0)["loss"], expected)


def test_grpos_advantages_come_from_the_head_and_the_length_if_asked():
    settings = {"group_size": 2, "normalise_advantages": False, "kl_weight": 0}
    rollout = batch_of(answer=UNEQUAL, reward=[[1.0, 1.0]], value=[[9.0, 9], [4, 9], [0, 9], [0, 2]])
    close(method_of(GRPO, reward_head=True, **settings).prepare(rollout)["advantage"], [[1, -1]])
    # Three tokens of the four allowed are halfway into the last two.
    close(method_of(GRPO, overlong_tokens=2, **settings).prepare(rollout)["advantage"], [[0.25, -0.25]])


def test_dapo_replaces_groups_that_teach_nothing():
    def mixed_groups(resamples):
        method, data = build("grpo", model__max_resamples=resamples, model__reward=f"{__name__}.rarely")
        data.source.start(method.policy(explore=True), None)
        chunks = [data.source.collect(Request(1))[0] for _ in range(2)]
        rewards = torch.cat([chunk.columns["reward"].view(2, 4) for chunk in chunks])
        return int((rewards.std(1) > 0).sum())

    assert mixed_groups(0) < mixed_groups(30) == 4


def rarely(prompt, completion):
    return len(completion) if len(prompt) % 4 == 0 else 0


def test_rlhfs_rewards_advantages_and_loss():
    settings = {"kl_weight": 0.5, "kl_target": 1, "kl_horizon_answers": 50, "gae_lambda": 0.5}
    method = method_of(RLHF, normalise_scores=False, unfinished_score=-1.0, **settings)
    method.round_reference = lambda _: torch.tensor([[-2.0, -1], [0, -3]])
    columns = {"log_prob": [[-1.0, -1], [0, -1]], "value": [[1.0, 2], [9, 1], [0, 9]], "ended": [[True, False]]}
    batch = batch_of(prompt=[[1, 1]], answer=UNEQUAL[:2], reward=[[3.0, 7.0]], **columns)
    prepared = method.prepare(batch)
    # Rewards are (2.5) and (0, −2), so the errors are (1.5) and (−1, −3), and the advantages (1.5) and (−2.5, −3).
    close(prepared["target"][batch["mask"]], [2.5, -0.5, -2])
    close(prepared["advantage"], [[1.406930, -0.579324], [0, -0.827606]])
    close(prepared["kl"], [[1, 2]])
    close(method.kl_weight, 0.5 * (1 + 0.2 * 2 / 50))  # by the answers seen, which in Retroformer are two a prompt
    batch.columns |= prepared
    method.model.forward = lambda *_: TokenScores(batch["log_prob"] + math.log(2), batch["value"] + 1)
    method.before_update(batch)
    # Only the first value has moved towards its target, and it is credited with 0.2 of that.
    policy, value = -(1.2 * 1.406930 - 2 * 0.579324 - 2 * 0.827606) / 3, (1.3**2 + 3.5**2 + 4**2) / 6
    close(method.training_step(batch, 0)["loss"], policy + 0.1 * value)


def test_scores_keep_the_first_rounds_scale_and_whitened_rewards_keep_their_mean():
    method = method_of(RLHF, kl_weight=0, whiten_rewards=True)

    def targets(*scores):
        columns = {"log_prob": torch.zeros(1, 2), "value": torch.zeros(2, 2), "reward": [scores]}
        return method.prepare(batch_of(prompt=[[1, 1]], answer=UNEQUAL[:1], **columns))["target"]

    close(targets(1.0, 5.0), [[-1, 1]])
    close(targets(11.0, 3.0), [[3, 1]])  # on that scale they are 4 and 0, whose mean is 2


@pytest.mark.parametrize(("kind", "kl"), [(RLHF, "kl"), (GRPO, "token_kl")])
def test_at_any_temperature_a_run_begins_at_its_reference_and_unclipped(kind, kl):
    method = method_of(kind, temperature=0.3, round_prompts=4, clip=1e-3)
    source = Generation(TextDataset(language.pair_rows(4)))
    source.start(method.policy(explore=True), None)
    batch = batch_of(**{name: values[:, 0].T for name, values in source.collect(Request(1))[0].columns.items()})
    with torch.no_grad():
        batch.columns |= method.prepare(batch)
    method.before_update(batch)
    metrics = method.training_step(batch, 0)["metrics"]
    close(torch.stack([metrics[kl], metrics["clip_fraction"]]), [0, 0], 1e-4)


@torch.no_grad()
def test_an_evaluation_measures_the_kl_from_the_pretrained_model():
    prompts, judge = TextDataset([{"prompt": " the film"}]), "tiny.language.letters"
    untrained = method_of(SFT, judge=judge, temperature=0.5, best_of=4).assess(prompts)
    assert untrained["kl"] == pytest.approx(math.log(4) - 3 / 4, abs=1e-4)

    method = method_of(SFT, judge=judge, temperature=0.5, max_new_tokens=1, eval_answers=400)
    ids = torch.tensor(method.model.codec.encode_prompts([" the film"]))
    before = (method.model.network(ids).logits[0, -1] / 0.5).log_softmax(0)
    method.model.network.lm_head.weight.neg_()
    method.after_update()
    after = (method.model.network(ids).logits[0, -1] / 0.5).log_softmax(0)
    exact = (after.exp() @ (after - before)).item()
    assert exact > 1 and method.assess(prompts)["kl"] == pytest.approx(exact, abs=0.25)


@pytest.mark.parametrize("kind", [SFT, RewardModel, DPO])
def test_the_repeats_that_fill_out_a_batch_count_for_nothing(kind):
    method, answers = method_of(kind), torch.tensor([[[5, 6], [7, 8]]])[..., : 1 if kind is SFT else 2]

    def loss(count):
        columns = {"prompt": torch.tensor([[9, 10]]), "answer": answers, "present": torch.tensor([[True, False]])}
        batch = batch_of(**{name: values[:, :count] for name, values in columns.items()})
        batch["reference"] = torch.zeros(1, count, 2)
        method.before_update(batch)
        return method.training_step(batch, 0)["loss"].item()

    assert loss(2) == pytest.approx(loss(1), abs=1e-5)


def test_dpo_on_a_users_file_starts_at_ln_2_learns_and_shows_samples(capsys):
    # GPT-2 comes with dropout, under which the first loss would differ.
    settings = ["--model.pretrained", language.model("gpt2"), "--model.learning_rate=1e-2", "--run.threads=1"]
    settings += ["--model.cache_dir=cache", "--model.max_new_tokens=2", "--dataset", language.pairs()]
    assert main(["fit", "dpo/file", "--epochs=5", "--out=run", *settings]) == 0
    assert logged("run", "loss")[0] == pytest.approx(LN_2, abs=1e-5)
    assert (summary("run")["updates"], summary("run")["score"]) == (15, 1)
    assert "preference_accuracy" in "".join(capsys.readouterr())
    assert any("samples" in tag for tag in EventAccumulator("run").Reload().Tags()["tensors"])


def test_the_reference_is_cached_until_the_model_or_the_tokens_change(monkeypatch):
    passes, original = [], CausalModel.reference
    monkeypatch.setattr(CausalModel, "reference", lambda *arguments: passes.append(1) or original(*arguments))

    def reference(**settings):
        method, data = build("dpo", model__cache_dir="cache", **settings)
        return method.reference_pass(method.tokenisation("pairs")(data.datasets[0]))["reference"]

    assert torch.equal(reference(), reference(model__beta=0.5))
    assert len(passes) == 1
    other_tokenizer = shutil.copytree(language.model(), "other")
    language.tokenizer(start_token=False).save_pretrained(other_tokenizer)
    reference(model__max_tokens=9)
    reference(model__pretrained=language.model(seed=1))
    reference(model__pretrained=other_tokenizer)
    assert len(passes) == 4


def test_starting_from_a_run_says_that_it_is_not_the_reference(caplog):
    train("dpo", "first", steps=1)
    assert "its reference is still" not in caplog.text
    train("dpo", "second", steps=1, run__init_from="first")
    assert "its reference is still" in caplog.text


def test_an_epoch_holds_each_pair_once_beside_others_of_its_length():
    method, data = build("dpo", data__val_fraction=0.0)
    sampler = method.sampler()
    sampler.attach(data.plan(method, torch.device("cpu")))
    seen, spreads = [], []
    for update in range(sampler.updates_per_epoch()):
        sampler.between_updates(update)
        batch = sampler.sample(None)
        pairs = torch.cat([batch["prompt"], *batch["answer"].unbind(-1)]).T[batch["present"][0]]
        seen += [tuple(ids[ids != PAD].tolist()) for ids in pairs]
        spreads.append((pairs != PAD).sum(1).float().std())
    assert len(seen) == len(set(seen)) == 44
    assert torch.stack(spreads[:-1]).mean() < sampler.rows.lengths.sum(1).std() / 2


def test_sft_learns_answers_and_scores_no_prompt():
    rows = [{"prompt": row["prompt"], "completion": " very good"} for row in language.pair_rows()]
    settings = {"model__top_blocks": None, "model__learning_rate": 0.05, "dataset": language.write("rows.jsonl", rows)}
    assert train("sft", "run", **settings)["score"] < 0.5  # the prompts' own words would cost ln 10 each


@torch.no_grad()
def test_sfts_loss_is_the_mean_over_every_turn_of_the_assistants():
    method, texts = method_of(SFT), ["a film", "very good", "the plot", "no"]
    chat = [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(texts)]
    words = method.model.codec.tokenizer
    ids = torch.tensor(words.apply_chat_template(chat, return_dict=False))
    surprise = torch.nn.functional.cross_entropy(
        method.model.network(ids[None]).logits[0, :-1], ids[1:], reduction="none"
    )
    # Each turn's tokens follow the generation prompt: two words and the end token, and then one and the end token.
    starts = [len(words.apply_chat_template(chat[:at], add_generation_prompt=True)["input_ids"]) for at in (1, 3)]
    expected = torch.cat([surprise[starts[0] - 1 :][:3], surprise[starts[1] - 1 :][:2]]).mean().item()
    dataset = TextDataset([{"messages": chat}])
    batch = batch_of(**method.tokenisation("demonstrations")(dataset).columns([0]), present=[[True]])
    method.before_update(batch)
    close(method.training_step(batch, 0)["loss"], expected)
    assert method.assess(dataset)["loss"] == pytest.approx(expected, abs=1e-5)


def test_other_columns_reach_the_batch_or_are_named(caplog):
    records = [row | {"gap": len(row["chosen"]), "source": "web"} for row in language.pair_rows(4)]
    method, dataset = method_of(DPO), TextDataset(records)
    assert method.tokenisation("pairs", ["gap"])(dataset).numbers["gap"].tolist() == [row["gap"] for row in records]
    assert "does not use the column(s) 'source'." in caplog.text
    with pytest.raises(InputError, match="source must be a finite number"):
        method.tokenisation("pairs", ["source"])(dataset)
    method.tokenisation("demonstrations")(TextDataset([{"prompt": "a", "completion": "b", "fine": False}]))
    assert "if 'fine' says which answers are good" in caplog.text


def test_a_reward_model_learns_and_its_export_scores_alike():
    assert train("reward_model", "run", model__learning_rate=1e-2, steps=15)["score"] == 1
    assert main(["export", "run", "--out", "reward"]) == 0
    method = SavedRun(Path("run")).method()
    ((prompt, *answers),) = method.model.codec.encode([" the film"], [" was good"], [" bad"])
    expected = method.rewards(pad([prompt]), pad(answers)[:, None])[0].detach()
    close(expected, Classifier("reward").score_all([{"prompt": " the film"}] * 2, [" was good", " bad"]), 1e-4)
    loaded = transformers.AutoModelForSequenceClassification.from_pretrained("reward")
    close(expected[0], loaded(torch.tensor([prompt + answers[0]])).logits.item(), 1e-4)
    settings = {"model__reward_model": "reward", "steps": 1}
    assert 0 <= train("rlhf", "tuned", **settings)["score"] <= 1  # by the function, which only judges
    train("rlhf", "plain", steps=1)
    assert logged("tuned", "reward") != logged("plain", "reward")


def test_a_classifier_with_a_short_context_still_reads_the_answer(caplog):
    words = language.tokenizer()
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.BertConfig(vocab_size=len(words), num_labels=1, max_position_embeddings=8, **sizes)
    transformers.BertForSequenceClassification(config).save_pretrained("judge")
    words.save_pretrained("judge")
    scores = Classifier("judge").score_all([{"prompt": " the" * 30}] * 2, [" good", " bad"])
    assert scores[0] != scores[1]
    assert "only the last 8 tokens" in caplog.text


def test_the_learning_rate_may_fall_along_a_cosine():
    method = method_of(SFT, learning_rate=1.0, anneal_learning_rate=True, anneal_shape="cosine")
    method.trainer = SimpleNamespace(datamodule=SimpleNamespace(pacing=SimpleNamespace(horizon=6)))
    [factor] = method.configure_optimizers()["lr_scheduler"]["scheduler"].lr_lambdas
    assert [factor(updates) for updates in (0, 2, 3, 6, 7)] == pytest.approx([1, 0.75, 0.5, 0, 0])


def spaced(completion):
    """A random model earns about 0.15."""
    return float(completion.startswith(" "))


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("rlhf", {"model__round_prompts": 32, "model__kl_weight": 0.01, "model__kl_target": None}),
        ("grpo", {"model__group_size": 16, "model__lora_rank": 0}),
        ("grpo", {"model__group_size": 16, "model__lora_rank": 0, "model__reward_head": True, "steps": 25}),
    ],
    ids=["rlhf", "grpo", "reward head"],
)
def test_sampled_answers_come_to_earn_the_reward(name, settings):
    common = {"model__reward": f"{__name__}.spaced", "model__max_new_tokens": 1, "model__batch_size": 32, "steps": 15}
    found = train(name, "run", model__learning_rate=0.03, model__epochs=1, model__eval_answers=8, **common | settings)
    assert logged("run", "reward")[0] < 0.4 < 0.8 < found["score"]
    assert found["evaluation"]["kl"] > 1


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"model__lora_rank": 2, "model__gradient_checkpointing": True},
        {"model__lora_rank": 2, "model__bf16": True},
        {"model__lora_rank": 2, "model__four_bit": True},
    ],
    ids=["whole", "lora", "bf16", "4-bit"],
)
def test_each_way_of_tuning_learns_and_exports_what_transformers_loads(settings):
    train("dpo", "run", steps=6, model__learning_rate=1e-2, model__pretrained=language.model(width=64), **settings)
    losses = logged("run", "loss")
    assert losses[0] == pytest.approx(LN_2, abs=2e-3) and losses[-1] < 0.6
    assert all("lora" in name or name == "model.origin" for name in weights("run")) == bool(settings)
    assert main(["export", "run", "--out", "model"]) == 0
    assert main(["export", "run", "--out", "model"]) == 2
    ids = torch.tensor(transformers.AutoTokenizer.from_pretrained("model")(" the film was good")["input_ids"])
    with torch.no_grad():
        exported, pretrained = (
            transformers.AutoModelForCausalLM.from_pretrained(folder)(ids[None]).logits[0].log_softmax(-1)[-2, ids[-1]]
            for folder in ("model", language.model(width=64))
        )
        trained = SavedRun(Path("run")).method().model(ids[:-1, None], ids[-1:, None]).log_prob[0, 0]
    is_rounded = "model__bf16" in settings or "model__four_bit" in settings
    assert abs(exported - trained) < (0.3 if is_rounded else 1e-4) < exported - pretrained


@pytest.mark.slow
@torch.no_grad()
def test_an_export_keeps_the_models_type_unless_told_and_may_be_the_adapters_alone():
    import peft

    load, ids = transformers.AutoModelForCausalLM.from_pretrained, torch.tensor([[1, 5, 6]])
    load(shutil.copytree(language.model(), "base"), dtype=torch.bfloat16).save_pretrained("base")
    with torch.enable_grad():
        train("sft", "run", steps=2, model__pretrained="base", model__lora_rank=2, model__learning_rate=0.1)
    for out, flags in {"own": [], "wide": ["--dtype", "float32"], "adapter": ["--adapter"]}.items():
        assert main(["export", "run", "--out", out, *flags]) == 0
    assert (load("own").dtype, load("wide").dtype) == (torch.bfloat16, torch.float32)
    before = (base := load("base", dtype=torch.float32))(ids).logits
    adapted = peft.PeftModel.from_pretrained(base, "adapter")(ids).logits
    torch.testing.assert_close(adapted, load("wide")(ids).logits, atol=1e-5, rtol=0)
    assert (adapted - before).abs().max() > 0.01


def test_a_models_own_code_runs_only_when_asked(capsys):
    folder = Path(shutil.copytree(language.model(), "custom"))
    config = json.loads((folder / "config.json").read_text())
    config |= {"model_type": "custom", "auto_map": {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}}
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "own.py").write_text("open('ran', 'w').close()")
    assert main(tiny_arguments("dpo", "run", model__pretrained="custom")) == 2
    assert "--model.trust_remote_code" in capsys.readouterr().err
    assert not Path("ran").exists()


def without_template():
    folder = shutil.copytree(language.model(), "base")
    Path(folder, "chat_template.jinja").unlink()
    return folder


def unpaired():
    return language.write("rows.jsonl", [{"prompt": "a", "completion": "b", "label": True}] * 2)


@pytest.mark.parametrize(
    ("name", "settings", "expected"),
    [
        ("dpo", {"model__pretrained": None}, "--model.pretrained NAME"),
        ("dpo", {"model__pretrained": "no/such/model"}, "Unknown model 'no/such/model'"),
        ("dpo", {"model__pretrained": "."}, "not a model's folder"),
        ("dpo", {"model__pretrained": without_template, "data__dataset_options": {"chat": True}}, "no chat template"),
        ("dpo", {"dataset": unpaired}, "unpaired data"),
        ("dpo", {"model__max_tokens": 2}, "over-long prompt"),
        ("dpo", {"model__four_bit": True}, "--model.lora_rank"),
        ("dpo", {"model__flip_rate": 0.5}, "flip_rate"),
        ("grpo", {"model__lora_targets": ["q_prj"]}, "q_proj"),
        ("grpo", {"model__overlong_tokens": 5}, "overlong_tokens"),
        ("grpo", {"model__reward": None}, "Name the reward"),
        ("grpo", {"model__batch_size": 3}, "cannot be divided"),
        ("rlhf", {"model__reward_model": language.model}, "no scoring head"),
    ],
)
def test_bad_input_is_explained_before_a_run_begins(name, settings, expected, capsys):
    assert main(tiny_arguments(name, "run", **settings)) == 2
    assert expected in capsys.readouterr().err
    assert not Path("run/config.yaml").exists()


def test_running_out_of_memory_suggests_accumulation_and_lora(monkeypatch):
    def exhaust(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(DPO, "training_step", exhaust)
    with pytest.raises(RunError, match=r"accumulate_grad_batches.*lora_rank"):
        train("dpo", "run")


def test_a_run_refuses_to_continue_on_other_pretrained_weights():
    shutil.copytree(language.model(), "model")
    train("sft", "run", steps=1, model__pretrained="model")
    shutil.copytree(language.model(seed=1), "model", dirs_exist_ok=True)
    with pytest.raises(InputError, match=r"trained from another model|changed since"):
        train("sft", "run", steps=2, model__pretrained="model")


def test_a_reward_function_gets_the_fields_it_names_and_must_give_a_number():
    scorer = RewardScorer("research.datasets.arithmetic.correct")
    found = scorer([{"prompt": "", "answer": 3}] * 3, [" 3.", " 30", " It is 3"], None)
    assert [(each["reward"], each["format"]) for each in found] == [(1, 1), (0, 1), (1, 0)]
    with pytest.raises(InputError, match="takes 'answer'"):
        scorer([{"prompt": ""}], ["3"], None)
    with pytest.raises(InputError, match="finite number"):
        RewardScorer(f"{__name__}.echo")([{"prompt": ""}], ["nan"], None)


def batched(completions, answer, completion_ids, **_):
    return [
        float(each[0]["content"] == right) + len(ids)
        for each, right, ids in zip(completions, answer, completion_ids, strict=True)
    ]


def unless_empty(completions):
    return [len(each[0]["content"]) or None for each in completions]


def test_rewards_may_be_batched_and_several_are_weighted_and_logged_apart():
    rows = [{"prompt": [{"role": "user", "content": "?"}], "answer": "abc"}] * 2
    rewards = WeightedRewards([f"{__name__}.batched", f"{__name__}.unless_empty"], [2, -0.5])
    assert rewards(rows, ["abc", ""], None, [[5, 6], [0]]) == [
        {"reward": 2 * 3 - 0.5 * 3, "reward_batched": 3, "reward_unless_empty": 3},
        {"reward": 2 * 1, "reward_batched": 1},
    ]
    with pytest.raises(InputError, match="Every reward gave None"):
        WeightedRewards([f"{__name__}.unless_empty"], None)(rows, ["abc", ""], None)
    several = ["--model.reward", f"[tiny.language.letters, {__name__}.spaced]", "--model.reward_weights", "[1, 10]"]
    assert main([*tiny_arguments("grpo", "run", steps=1), *several]) == 0
    total, letters, spaces = (logged("run", name)[0] for name in ("reward", "reward_letters", "reward_spaced"))
    assert total == pytest.approx(letters + 10 * spaces) and letters


def echo(completion):
    return completion


def test_sums_are_unseen_either_way_round_and_worked_answers_are_checked_by_their_end():
    rows = list(arithmetic.sums(2, 9))
    assert len({frozenset(re.findall(r"\d+", row["prompt"])) for row in rows}) == len(rows) == 36
    assert rows[0] == {"prompt": "Q: What is 2 + 2?\nA:", "answer": 4}
    assert next(iter(arithmetic.sums(2, 9, "It is")))["prompt"] == "Q: What is 2 + 2?\nA: It is"
    scorer, replies = (
        RewardScorer("research.agents.scores.last_number"),
        ["2 boxes make 1,200.00.", "1200, less 2", "none"],
    )
    found = scorer([{"prompt": "", "answer": "2 * 600\n#### 1200"}] * 3, replies, None)
    assert [each["reward"] for each in found] == [1, 0, 0]
