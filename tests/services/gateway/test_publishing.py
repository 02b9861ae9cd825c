import asyncio

from interlock.services.client import InterlockError
from tests.support.engine import spec


async def test_of_two_principals_who_publish_one_new_name_at_once_one_is_refused(connect):
    clients = [await connect("bot"), await connect("rival")]
    for number in range(30):
        name = f"name-{number}"
        racing = (client.publish(spec(f"- end: {client.principal}", workflow=name)) for client in clients)
        outcomes = await asyncio.gather(*racing, return_exceptions=True)
        [refusal] = [each for each in outcomes if isinstance(each, InterlockError)]
        owner = clients[1 - outcomes.index(refusal)].principal
        assert (refusal.code, f"belongs to {owner}" in refusal.message) == ("forbidden", True)
        assert (await clients[0].run(workflow=name)).output == owner
