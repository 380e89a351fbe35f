import numpy as np

from reverie.tui.panes.board import Board


def test_the_keys_and_the_mouse_both_draw(use, tiny):
    async def script(user):
        def ink():
            return user.app.screen.scene.board.images[0]

        await user.until("✓ finished")
        await user.press("t")
        await user.until("reads")
        await user.press("space", "up", "up", "space", "left")
        await user.until(lambda: np.argwhere(ink()).tolist() == [[2, 4], [3, 4], [4, 4]])
        await user.press("c")
        await user.until(lambda: not ink().any())
        await user.pilot.click(Board, user.app.screen.board._area.offset)
        await user.until(lambda: np.argwhere(ink()).tolist() == [[0, 0]])

    use(script, tiny(), size=(80, 24))


def test_placed_points_become_the_data_of_a_new_run(use, tiny):
    async def script(user):
        await user.until("✓ finished")
        await user.press("t")
        await user.until("Points")
        await user.press("c", "r")
        await user.until("Add more points")
        await user.press("space", "space", "right_square_bracket", "shift+right", "space", "r")
        await user.until(lambda: user.app.worker.current.request.source is not None)
        await user.until("✓ finished")
        assert user.snapshot.summary.data["rows"] == 24

    use(script, tiny({"data.source": "moons"}), size=(80, 24))
