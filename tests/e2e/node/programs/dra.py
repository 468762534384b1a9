"""The command `fakeplugin`, with the API client that only its DRA driver loads."""

from fake import main  # noqa: F401

import fakeplugin.kubeapi  # noqa: F401
