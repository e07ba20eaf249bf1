import fieldnote as ti
import numpy as np
import pytest

SQUARE = np.array([[-1, -1, 0], [1, -1, 0], [1, 1, 0], [-1, 1, 0]], np.float32)
TWO_TRIANGLES = np.array([0, 1, 2, 0, 2, 3])
WHITE = (1, 1, 1)


@pytest.fixture
def window(monkeypatch):
    monkeypatch.delenv("FIELDNOTE_FRAMES", raising=False)
    return ti.ui.Window("test", (200, 100), show_window=False)


@pytest.fixture
def scene(window):
    """Seen from z = 5, so that a unit at the origin is 10 pixels."""
    camera = ti.ui.Camera()
    camera.position(0, 0, 5)
    camera.lookat(0, 0, 0)
    camera.fov(90)
    window.get_scene().set_camera(camera)
    return window.get_scene()


def render(window):
    window.get_canvas().scene(window.get_scene())
    return window.get_image_buffer_as_numpy()[..., :3]


def box(mask):
    x, y = np.nonzero(mask)
    return x.min(), x.max() + 1, y.min(), y.max() + 1


def test_canvas_sizes_are_fractions_of_the_height(window):
    canvas = window.get_canvas()
    canvas.circles(np.array([[0.25, 0.5]]), 0.1, color=(1, 0, 0))
    canvas.lines(np.array([[0.6, 0.2], [0.9, 0.2]]), 0.04, color=(0, 1, 0))
    canvas.set_background_color((0, 0, 1))
    image = window.get_image_buffer_as_numpy()
    assert box(image[..., 0] > 0.5) == (40, 60, 40, 60)
    assert box(image[..., 1] > 0.5) == (118, 182, 18, 22)
    canvas.circles(np.zeros((0, 2)), 0.1)
    assert (window.get_image_buffer_as_numpy() == [0, 0, 1, 1]).all(), "a new frame, with the same background"


def test_triangles_blend_their_corners_and_leave_no_gap(window):
    corners = (SQUARE + 1) / 2
    window.get_canvas().triangles(corners, indices=TWO_TRIANGLES, per_vertex_color=corners + [0, 0, 1])
    x, y = (np.indices((200, 100)) + 0.5) / [[[200]], [[100]]]
    np.testing.assert_allclose(window.get_image_buffer_as_numpy(), np.dstack([x, y, x**0, x**0]), atol=0.003)


def test_an_image_is_stretched_over_the_window(window):
    window.get_canvas().set_image(np.array([[0.0, 0.0], [0.0, 1.0]]))
    assert box(window.get_image_buffer_as_numpy()[..., 0]) == (100, 200, 50, 100)


def test_nearer_surfaces_hide_farther_ones(window, scene):
    scene.ambient_light(WHITE)
    scene.particles(np.array([[1.0, 1.0, 0.0]]), 0.5, color=(0, 1, 0))
    scene.mesh(2 * SQUARE, TWO_TRIANGLES, color=(1, 0, 0))
    scene.lines(np.array([[-8, 0, -5], [8, 0, -5]]), 2, color=(0, 0, 1))
    image = render(window)
    assert box(image[..., 0]) == (80, 120, 30, 70)
    assert box(image[..., 1]) == (105, 115, 55, 65)
    assert box(image[..., 2]) == (60, 140, 49, 51) and not image[80:120, :, 2].any()
    depth = window.get_depth_buffer_as_numpy()
    assert [depth[0, 0], depth[90, 40], depth[110, 60]] == pytest.approx([0, 0.1 / 5, 0.1 / 4.5], abs=2e-4)


@pytest.mark.parametrize(("side", "two_sided", "lit"), [(1, False, True), (-1, False, False), (-1, True, True)])
def test_light_falls_with_the_cosine(window, scene, side, two_sided, lit):
    scene.ambient_light((0.2, 0.2, 0.2))
    scene.point_light((0, 3000, side * 4000), (1, 0.5, 0))
    scene.mesh(SQUARE, TWO_TRIANGLES, color=WHITE, two_sided=two_sided)
    np.testing.assert_allclose(render(window)[100, 50], 0.2 + lit * np.array([0.8, 0.4, 0]), atol=0.005)


def test_a_floor_that_passes_behind_the_camera_is_clipped(window, scene):
    scene.ambient_light(WHITE)
    scene.mesh(SQUARE[:, [0, 2, 1]] * 300 - [0, 1, 0], TWO_TRIANGLES, color=WHITE)
    image = render(window)
    assert image[:, :49].all() and not image[:, 50:].any()


def test_instances_offsets_and_wireframes(window, scene):
    moves = np.tile(np.eye(4), (3, 1, 1))
    moves[:, 0, 3] = [-6, 0, 4]
    scene.ambient_light(WHITE)
    vertices = np.concatenate([9 * SQUARE, SQUARE])
    scene.mesh_instance(vertices, TWO_TRIANGLES, transforms=moves, instance_offset=1, vertex_offset=4, index_count=3)
    image = render(window)[..., 0]
    assert box(image) == pytest.approx((90, 150, 40, 60), abs=1)
    assert np.count_nonzero(image) == pytest.approx(400, abs=21)
    scene.mesh(2 * SQUARE, TWO_TRIANGLES, show_wireframe=True)
    image = render(window)[..., 0]
    assert image[100, 50] and not image[110, 40]


def test_edges_are_smooth_and_triangles_meet_without_a_seam(window, scene):
    scene.ambient_light(WHITE)
    scene.mesh(3 * SQUARE @ [[0.8, 0.6, 0], [-0.6, 0.8, 0], [0, 0, 1]], TWO_TRIANGLES, color=(1, 0, 0))
    scene.particles(np.array([[7.0, 0, 0]]), 2, color=(0, 1, 0))
    red, green, _ = render(window).T
    assert [red.sum(), green.sum()] == pytest.approx([3600, 400 * np.pi], rel=0.005)
    assert len(np.unique(red)) == len(np.unique(green)) == 5
    assert (red[30:70, 80:120] == 1).all()


@pytest.mark.parametrize("order", [1, -1])
def test_alpha_shows_what_is_behind_in_whatever_order_it_was_added(window, scene, order):
    scene.ambient_light(WHITE)
    layers = [(2, (1, 0, 0, 0.5)), (1, (0, 1, 0, 0.5)), (0, (0, 0, 1, 1))]
    for z, color in layers[::order]:
        scene.mesh(SQUARE + [0, 0, z], TWO_TRIANGLES, per_vertex_color=np.tile(np.float32(color), (4, 1)))
    scene.particles(np.array([[0.0, 0, 3]]), 0.5, per_vertex_color=np.array([[1.0, 1, 1, 0]]))
    np.testing.assert_allclose(render(window)[92:108, 42:58], np.tile([0.5, 0.25, 0.25], (16, 16, 1)), atol=0.01)


def test_a_sheer_surface_hides_nothing_behind_it(window, scene):
    scene.ambient_light(WHITE)
    scene.particles(np.array([[0.0, 0, 0]]), 2, per_vertex_color=np.array([[1.0, 0, 0, 0.5]]))
    scene.particles(np.array([[0.0, 0, 0.5]]), 0.5, per_vertex_color=np.array([[0.0, 1, 0, 0.5]]))
    assert render(window)[100, 50].all(where=[True, True, False])
    assert window.get_depth_buffer_as_numpy()[100, 50] == pytest.approx(0.1 / 3, abs=2e-4)


def test_orthogonal_projection_ignores_distance(window, scene):
    camera = ti.ui.Camera()
    camera.lookat(0, 0, -1)
    camera.projection_mode(ti.ui.ProjectionMode.Orthogonal)
    scene.set_camera(camera)
    scene.ambient_light(WHITE)
    scene.mesh(SQUARE / 4 + [0.25, 0.25, -70], TWO_TRIANGLES)
    assert box(render(window)[..., 0]) == (100, 150, 50, 75)


def test_the_camera_turns_towards_the_mouse():
    class Viewer:
        cursor = (0.5, 0.5)

        def get_cursor_pos(self):
            return self.cursor

        def is_pressed(self, key):
            return key == ti.ui.RMB

    camera, viewer = ti.ui.Camera(), Viewer()
    camera.lookat(0, 0, -1)
    for viewer.cursor in [(0.5, 0.5), (0.75, 0.6)]:
        camera.track_user_inputs(viewer, hold_key=ti.ui.RMB)
    ahead = [np.cos(0.2) * np.sin(0.5), np.sin(0.2), -np.cos(0.2) * np.cos(0.5)]
    np.testing.assert_allclose(-camera.get_view_matrix()[:3, 2], ahead, atol=1e-6)


def test_a_bad_index_is_named(scene):
    with pytest.raises(ValueError, match="index 4 is outside the 4 vertices"):
        scene.mesh(SQUARE, np.array([0, 1, 4]))


@pytest.mark.parametrize("shows", [False, True])
def test_a_hidden_window_counts_each_saved_frame_once(monkeypatch, tmp_path, shows):
    monkeypatch.setenv("FIELDNOTE_FRAMES", "3")
    window, saved = ti.ui.Window("test", (8, 8), show_window=False), []
    while window.running:
        window.get_canvas().set_background_color((len(saved) / 255, 0, 0))
        window.save_image(tmp_path / "frame.png")
        saved.append(ti.tools.imread(tmp_path / "frame.png")[0, 0, 0])
        if shows:
            window.show()
    assert saved == [0, 1, 2]


def test_programs_can_ask_for_vulkan_as_taichis_examples_do(monkeypatch):
    for is_software in (False, True):
        monkeypatch.setattr(ti._core, "describe_device", {"vulkan": {"is_software": is_software}}.get)
        assert ti._lib.core.with_vulkan() is not is_software
