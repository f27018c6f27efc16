import asyncio
import shutil
import ssl

from steelyard.daemon.https import HttpsListener
from steelyard.daemon.listeners import Address
from tests.support.credentials import SERVER_NAME, Credentials


async def is_greeted(port, *, trusting, presenting):
    context = ssl.create_default_context(cafile=trusting.folder / "ca.pem")
    context.load_cert_chain(presenting.folder / "client.pem", presenting.folder / "client.key")
    try:
        reader, writer = await asyncio.open_connection(
            "127.0.0.1", port, ssl=context, server_hostname=SERVER_NAME
        )
        greeting = await reader.read(2)
    except OSError:
        return False
    writer.close()
    return greeting == b"hi"


async def test_replaced_certificates_take_effect_on_both_sides_of_the_handshake(tmp_path):
    old, new = Credentials(tmp_path / "old"), Credentials(tmp_path / "new")
    live = shutil.copytree(old.folder, tmp_path / "live")
    files = (live / name for name in ("ca.pem", "server.pem", "server.key"))
    listener = HttpsListener(Address("127.0.0.1", 0), *files)

    def greet(_reader, writer):
        writer.write(b"hi")
        writer.close()

    async with await asyncio.start_server(greet, "127.0.0.1", 0, ssl=listener.context) as server:
        port = server.sockets[0].getsockname()[1]
        assert await is_greeted(port, trusting=old, presenting=old)
        shutil.copytree(new.folder, live, dirs_exist_ok=True)
        assert await is_greeted(port, trusting=new, presenting=new)
        assert not await is_greeted(port, trusting=new, presenting=old)
        assert not await is_greeted(port, trusting=old, presenting=new)
