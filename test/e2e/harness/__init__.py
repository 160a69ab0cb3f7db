"""What the end-to-end tests share. They see the gateway only as its users do, from outside."""

import pytest

pytest.register_assert_rewrite("harness.gateway", "harness.wire")
