import atexit
import logging
import os
import threading
from pathlib import Path

import fsspec.config
import s3fs
from moto.server import ThreadedMotoServer

from tests.storage.remote.web import Web

key, secret, token = "dummy-key-id", "dummy-secret", "dummy-token"
logging.getLogger("werkzeug").setLevel(logging.ERROR)
store = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
store.start()
atexit.register(store.stop)
endpoint = "http://{}:{}".format(*store.get_host_and_port())

# Every S3 client gets this endpoint and these credentials, whatever options a block gives it.
fsspec.config.conf["s3"] = {"endpoint_url": endpoint}
Path("credentials").write_text(f"[ml]\naws_access_key_id={key}\naws_secret_access_key={secret}\n")
os.environ.pop("AWS_PROFILE", None)
os.environ |= {"AWS_ACCESS_KEY_ID": key, "AWS_SECRET_ACCESS_KEY": secret, "AWS_EC2_METADATA_DISABLED": "true"}
os.environ |= {"AWS_SHARED_CREDENTIALS_FILE": "credentials", "AWS_CONFIG_FILE": "absent"}
os.environ |= {"NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"}

system = s3fs.S3FileSystem(use_listings_cache=False)
for bucket in "corpus", "scratch", "data":
    system.mkdir(bucket)
system.mkdir("public", acl="public-read")
system.pipe_file("public/a.csv", b"x\n1\n", ACL="public-read")
system.pipe_file("data/a.csv", b"x\n1\n")
for folder in "train", "valid":
    system.pipe_file(f"corpus/{folder}/a.jsonl", b'{"x": 1}\n' * 10)

Path("a.csv").write_text("x\n1\n")
web = Web(Path.cwd())
web.password, site = token, web.url
threading.Thread(target=web.serve_forever, daemon=True).start()
