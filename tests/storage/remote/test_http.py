"""What is sent to an HTTP server, and by which way."""

import base64

import fsspec.config
import pytest

import feedline as fl

SIGNED = "/a%2Db%7e.txt?type=text%2Fplain%3b&Signature=a%2Bb%3D~&empty=&bare"


def texts(url, **options):
    return fl.read(url, storage_options=options).column("text")


@pytest.fixture
def url(web, proxy, monkeypatch):
    monkeypatch.delenv("no_proxy")
    (web.folder / "a.txt").write_text("direct")
    (proxy.folder / "a.txt").write_text("proxied")
    return f"{web.url}/a.txt"


def test_a_signed_url_is_sent_as_it_is_written_also_after_a_redirect(web):
    (web.folder / "a-b~.txt").write_text("one")
    web.redirects = {"/near.txt": SIGNED, "/far.txt": web.url + SIGNED}
    for path in SIGNED, "/near.txt", "/far.txt":
        assert texts(web.url + path) == ["one"]
    assert set(web.targets) == {SIGNED, "/near.txt", "/far.txt"}


def test_what_no_url_may_hold_is_escaped(web):
    (web.folder / "é 5%.txt").write_text("one")
    web.redirects = {"/moved.txt": "/%C3%A9 5%.txt?q=a b"}
    for path in "/é 5%.txt?q=a b#top", "/x/../é 5%.txt?q=a b", "/moved.txt":
        assert texts(web.url + path) == ["one"]
    assert set(web.targets) == {"/%C3%A9%205%25.txt?q=a%20b", "/moved.txt"}


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"http_proxy": "http://{}"}, "proxied"),
        ({"HTTP_PROXY": "{}"}, "proxied"),
        ({"ALL_PROXY": "http://{}"}, "proxied"),
        ({"HTTP_PROXY": "http://{}", "NO_PROXY": "localhost"}, "proxied"),
        ({"HTTPS_PROXY": "http://{}"}, "direct"),
        ({"ALL_PROXY": "socks5://{}"}, "direct"),
        ({"HTTP_PROXY": "http://{}", "NO_PROXY": "localhost, 127.0.0.1"}, "direct"),
        ({"HTTP_PROXY": "http://{}", "no_proxy": "127.0.0.0/8"}, "direct"),
        ({"HTTP_PROXY": "http://{}", "no_proxy": "*"}, "direct"),
    ],
)
def test_the_environment_chooses_the_proxy(url, proxy, monkeypatch, variables, expected):
    for name, value in variables.items():
        monkeypatch.setenv(name, value.format(proxy.url.removeprefix("http://")))
    assert texts(url) == [expected]


def test_the_options_come_before_the_environment(url, proxy, monkeypatch):
    assert texts(url, proxy=proxy.url) == ["proxied"]
    monkeypatch.setenv("HTTP_PROXY", proxy.url)
    assert texts(url, client_kwargs={"trust_env": False}) == ["direct"]


def test_the_clients_options_may_come_from_fsspecs_configuration(url, web, monkeypatch):
    web.password = "dummy"
    monkeypatch.setitem(fsspec.config.conf, "http", {"client_kwargs": {"headers": {"Authorization": "dummy"}}})
    assert texts(url) == ["direct"]


def test_each_redirect_chooses_its_way_anew(url, web, proxy, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", proxy.url)
    monkeypatch.setenv("NO_PROXY", "localhost")
    web.redirects = {"/moved.txt": url}
    assert texts(f"http://localhost:{web.server_port}/moved.txt") == ["proxied"]
    assert (set(web.targets), set(proxy.targets)) == ({"/moved.txt"}, {url})


def test_https_asks_the_proxy_for_a_tunnel_and_no_error_holds_its_password(url, proxy, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", proxy.url.replace("://", "://me:hunter2@"))
    with pytest.raises(ConnectionError, match=r"The proxy fails \(HTTP 501\)") as caught:  # it has no CONNECT
        texts(url.replace("http:", "https:"))
    assert "hunter2" not in str(caught.value)


def test_the_proxy_gets_its_password_and_no_server_gets_those_of_netrc(url, proxy, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("default login other password other")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("HTTP_PROXY", proxy.url.replace("://", "://me:dummy@"))
    assert texts(url, headers={"Authorization": "Bearer dummy"}) == ["proxied"]
    sent = {(headers["Authorization"], headers["Proxy-Authorization"]) for headers in proxy.headers}
    assert sent == {("Bearer dummy", f"Basic {base64.b64encode(b'me:dummy').decode()}")}
