import subprocess
import sys

from tests.facility import helpers
from tests.support import micrograph


def test_image_of_a_seed_does_not_depend_on_blas():
    """Models follow an image's last bits, and most tests train on these images."""
    script = "import sys, tests.support as s; sys.stdout.buffer.write(s.micrograph(0).image.data)"
    other_blas = helpers.environment(OPENBLAS_NUM_THREADS="2", OPENBLAS_CORETYPE="Nehalem")
    image = subprocess.check_output([sys.executable, "-c", script], env=other_blas)
    assert image == micrograph(0).image.tobytes()
