"""Trees beside each kind of head, in whole vLLM on a GPU."""

import pytest
from gpu_engine import ALL_GRAPHS, random_prompts
from heads import METHODS, check_beside_head

ONE_LENGTH = {"settings": {"shape": "tree"}, "spec": {"enable_adaptive_verification": False}}
CASES = {
    **{method: (method, {}) for method in METHODS},
    "eagle-all_graphs": ("eagle", {"graphs": ALL_GRAPHS}),
    "eagle-one_length": ("eagle", ONE_LENGTH),
    "eagle-own_back_end": ("eagle", {"spec": {"attention_backend": "TRITON_ATTN"}}),
    "draft_model-one_length": ("draft_model", ONE_LENGTH),
}


@pytest.mark.parametrize(("method", "options"), CASES.values(), ids=CASES)
def test_whole_engine_after_a_side_branch_a_head_drafts_what_it_would_alone(
    gpu, daemon, tmp_path, method, options
):
    check_beside_head(method, tmp_path, gpu, daemon, random_prompts(seed=7), 40, **options)
