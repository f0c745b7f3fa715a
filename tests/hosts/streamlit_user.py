"""Types each of its arguments into `streamlit_page`, and reports what the page then shows."""

import json
import logging
import sys
from pathlib import Path

from streamlit.testing.v1 import AppTest

logging.disable(logging.WARNING)  # the tester's own thread belongs to no session
page = AppTest.from_file(Path(__file__).with_name("streamlit_page.py"), default_timeout=30).run()
shown = []
for text in sys.argv[1:]:
    page.chat_input[0].set_value(text).run()
    shown.append([each.value for each in (*page.exception, *page.text, *page.markdown)])
print(json.dumps(shown))
