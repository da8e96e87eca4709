"""Files, locks and logs, on a local disk or in a Cloud Storage bucket."""

from comap_jax.storage.files import (
    Location,
    absolute,
    check_writable,
    exists,
    guarded,
    locate,
    naming,
    read,
    read_at_most,
    remove,
    replace,
    sync,
)
