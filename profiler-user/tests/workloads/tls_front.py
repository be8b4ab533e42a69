"""Ends TLS in front of a plain server on this machine: CERTIFICATE KEY HOST:PORT. Prints its own port."""

import asyncio
import ssl
import sys

certificate, key, behind = sys.argv[1:]


async def copy(source, sink):
    while data := await source.read(65536):
        sink.write(data)
    sink.close()


async def relay(from_client, to_client):
    from_server, to_server = await asyncio.open_connection(*behind.split(":"))
    await asyncio.gather(copy(from_client, to_server), copy(from_server, to_client), return_exceptions=True)


async def main():
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    server = await asyncio.start_server(relay, "127.0.0.1", 0, ssl=context)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


asyncio.run(main())
