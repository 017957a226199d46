"""An HTTP session for a library that makes its own calls, under the client's credentials and its Lease."""

import asyncio

import aiohttp

from nodescaler.kube.client import ApiError, Client

_AFTER_REJECTION_SECONDS = 1.0


async def borrowed_session(client: Client, refusals: dict[str, str]) -> tuple[str, aiohttp.ClientSession]:
    """The server's address, and a session that the caller closes. It keeps its forbidden calls in `refusals`."""

    async def authorize(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
        try:
            access = await client.credentials.current()
            client.check_write(request.method, request.url.path)
        except ApiError as error:
            raise aiohttp.ClientConnectionError(str(error)) from error
        if access.authorization:
            request.headers["Authorization"] = access.authorization
        request.server_hostname = access.server_name
        response = await send(request)
        call = f"{'watch' if 'watch' in request.url.query else request.method.lower()} {request.url.path}"
        if response.status == 403:
            refusals[call] = f"missing permission to {call}"
        else:
            refusals.pop(call, None)
        if response.status == 401:
            client.credentials.reject(access)
            await asyncio.sleep(_AFTER_REJECTION_SECONDS)  # the caller logs in again at once
        return response

    access = await client.credentials.current()
    connector = aiohttp.TCPConnector(limit=0, ssl=access.tls)
    return access.server, aiohttp.ClientSession(connector=connector, proxy=access.proxy, middlewares=(authorize,))
