#!/usr/bin/env python3
"""A local worker that shuffles through the bucket, as a pod does, and not through a folder."""

import json
import os
from pathlib import Path

place = json.loads(os.environ["SLATEMILL_PLACE"])
place["work"] = f"{place['root'].rstrip('/')}/_slatemill/jobs/{Path(place['work']).name}"
os.environ["SLATEMILL_PLACE"] = json.dumps(place)
program = Path(os.environ["SLATEMILL_BIN"], "slatemill")
os.execv(program, (program, "worker"))
