from pathlib import Path

import imageio
import numpy as np
import pytest
from support import HAS_EGL, SMALL, flags, python


@pytest.mark.skipif(not HAS_EGL, reason="needs libegl1")
@pytest.mark.parametrize("env_id", ["HalfCheetah-acc", "Hopper-acc", "Ant-cross"])
def test_video_works_headless_and_shows_the_car_or_obstacle(env_id):
    code = f"""
import numpy as np, envs_context as envs
from pathlib import Path
from rs_tools.runs.video import film
with envs.make_env({env_id!r}, {{}}) as env:
    action = np.zeros(env.action_space.shape)
film(lambda _: action, {env_id!r}, {{"max_episode_steps": 4}}, Path("video.mp4"))
"""
    python("-c", code, env={"DISPLAY": ""})
    frames = np.array(list(imageio.get_reader("video.mp4").iter_data()), int)
    red, green, blue = frames[-1].transpose(2, 0, 1)
    assert len(frames) == 4 and ((red > 1.6 * green) & (red > 90) & (blue < 30)).sum() > 300


@pytest.mark.skipif(not HAS_EGL, reason="needs libegl1")
def test_trainer_films_its_policy():
    settings = SMALL | {"env_id": "Hopper-acc", "run_dir": "run", "capture_video": True}
    python("-m", "rs_sac_continuous", *flags(**settings), env={"DISPLAY": ""})
    assert imageio.get_reader("run/video.mp4").count_frames() > 2


def test_without_opengl_video_says_what_to_install_and_training_still_works():
    broken = {"DISPLAY": "", "__EGL_VENDOR_LIBRARY_FILENAMES": "/nowhere.json"}
    words = ["-m", "rs_sac_continuous", *flags(**SMALL | {"env_id": "Hopper-acc"}, run_dir="run")]
    output = python(*words, "--capture-video", env=broken, status=1)
    assert "libegl1" in output and len(output.splitlines()) == 1 and not Path("run").exists()
    python(*words, env=broken)
