"""The manual's curl command, against a stand-in for TF Serving's REST API that runs the real SavedModel."""

import base64
import json
import os
import re
import shutil
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
from PIL import Image

import keras_msf as msf
from keras_msf.core.depth import to_millimetres
from tests.support import ROOT, save, unavailable


def test_the_curl_example_gives_segmenters_labels(tiny, room, tmp_path):
    if not (shutil.which("curl") and shutil.which("jq")):
        unavailable("curl and jq")
    segmenter, paths = msf.Segmenter(tiny / "export", "mm"), []

    class Predict(BaseHTTPRequestHandler):
        def do_POST(self):
            paths.append(self.path)
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            inputs = {name: [base64.b64decode(file["b64"]) for file in files] for name, files in body["inputs"].items()}
            # A single output comes back without its name.
            (files,) = segmenter.backend.call(body["signature_name"], inputs).values()
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"outputs": [{"b64": base64.b64encode(f).decode()} for f in files]}).encode())

    counts = to_millimetres(room.depth)
    rgb = np.asarray(Image.open(save(tmp_path / "photo.jpg", room.rgb)))
    save(tmp_path / "depth.png", counts)
    (example,) = re.findall(r"```sh\n(printf.*?)```", (ROOT / "docs/serving.md").read_text(), re.DOTALL)
    with HTTPServer(("127.0.0.1", 0), Predict) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        command = ["bash", "-o", "pipefail", "-c", example.replace(":8501", f":{server.server_port}")]
        subprocess.run(command, cwd=tmp_path, check=True, env={"PATH": os.environ["PATH"]})
    assert paths == ["/v1/models/msf:predict"]
    assert np.mean(np.equal(Image.open(tmp_path / "labels.png"), segmenter(rgb, counts).labels)) > 0.999
