"""A pytest plugin that runs scikit-learn's own SVM tests with our classes swapped in.

    make sklearn-suite

A case that is listed below must fail, and for the reason given; every other case must pass.
"""

import inspect
import re

import pytest
import sklearn.svm

import widemargin

SWAPPED = ("SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM")
for name in SWAPPED:
    setattr(sklearn.svm, name, getattr(widemargin, name))

LAST_DIGIT = "the weight vector rounds differently from kernel values, on some processors"
#: A pattern for the case's name: the difference, and a pattern for the failure that it causes.
DIFFERENCES = {
    r"test_negative_weights_svc_leave_just_one_label|test_negative_weight.*partial-mask-label-1": (
        "negative weights are refused",
        "Negative values in sample_weight",
    ),
    r"test_probability_raises_futurewarning|test_svc_nusvc_probA_probB_deprecated": (
        "probability is not deprecated",
        "DID NOT WARN",
    ),
    r"test_tweak_params": ("private names: it assigns to _dual_coef_", "not equal"),
    r"test_svc_raises_error_internal_representation": ("private names", "_n_support"),
    r"test_bad_input": ("a model fitted on dense rows scores sparse ones", "DID NOT RAISE"),
    r"test_svr_errors": ("a kernel function of the wrong shape fails the fit", "returned shape"),
    r"test_custom_kernel_not_array_input\[SVR": (LAST_DIGIT, r"(0\.\d{14})\d* == \1"),
}


def pytest_collection_modifyitems(config, items):
    uses_ours = re.compile(rf"\b({'|'.join(SWAPPED)})\b")
    ours = [item for item in items if uses_ours.search(inspect.getsource(item.function))]
    config.hook.pytest_deselected(items=[item for item in items if item not in ours])
    items[:] = ours


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    known = next((value for key, value in DIFFERENCES.items() if re.match(key, item.name)), None)
    try:
        result = yield
    except (Exception, pytest.fail.Exception) as failure:
        if known and re.search(known[1], str(failure)):
            pytest.xfail(known[0])
        raise
    if known and known[0] != LAST_DIGIT:
        pytest.fail(f"listed as a difference ({known[0]}), but it passes")
    return result
