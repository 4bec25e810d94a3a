import asyncio
from unittest.mock import Mock

import pytest

from sumrank_jax.core.errors import BackendError
from sumrank_jax.serving.jetstream.workarounds import NO_STOP_TOKENS, Driver, StepTokens, orchestrator


@pytest.mark.parametrize("stage", ["prefill_many", "insert", "generate"])
def test_a_failure_of_the_engine_costs_only_the_running_requests(stage):
    engine = Mock(max_concurrent_decodes=1, prompts_at_once=1)
    engine.build_tokenizer.return_value, engine.vacancy.return_value = NO_STOP_TOKENS, 0
    engine.prefill_many.side_effect = lambda requests: enumerate(requests)
    engine.generate.return_value = None, StepTokens.of({0: ([7, 8], True)})

    async def decode(driver):
        channel = orchestrator.async_multifuture.AsyncMultifuture()
        request = orchestrator.ActiveRequest(2, channel, prefill_content=[1], is_client_side_tokenization=True)
        driver.place_request_on_prefill_queue(request)
        return [token async for [sample] in channel for token in sample.token_ids]

    async def scenario():
        driver, method = Driver(engine, max_queue=1), getattr(engine, stage)
        sound, method.side_effect = method.side_effect, MemoryError("the device is full")
        try:
            with pytest.raises(BackendError, match="the device is full"):
                await decode(driver)
            method.side_effect = sound
            assert await decode(driver) == [7, 8]
        finally:
            driver.stop()

    asyncio.run(asyncio.wait_for(scenario(), 20))
