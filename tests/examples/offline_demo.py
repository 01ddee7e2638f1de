"""The demo, with one client metadata document at hand in place of the Internet."""

from examples.shop import demo

CLIENT_ID = "https://client.example/metadata.json"


def fetch(self, client_id):
    assert client_id == CLIENT_ID
    uris = ["http://127.0.0.1/callback", "http://127.0.0.1/cimd/callback"]
    return {"client_id": client_id, "client_name": "Documented app", "redirect_uris": uris}, 300


def prepare(*args, original=demo.prepare):
    token = original(*args)
    from oauth2_provider.cimd import SafeMetadataFetcher

    SafeMetadataFetcher.fetch = fetch
    return token


if __name__ == "__main__":
    demo.prepare = prepare
    demo.main()
