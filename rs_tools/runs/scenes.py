"""Pictures of the robot tasks. The car and the obstacle exist only here, not in the physics."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import mujoco
import numpy as np

from envs_context import AntCross, CruiseControl, RobotTask


def shape(kind: str, position: Sequence[float], size: Sequence[float], *rgba: float) -> Any:
    arrays = {"pos": np.array(position), "size": np.array(size), "rgba": np.array(rgba)}
    return {"type": getattr(mujoco.mjtGeom, f"mjGEOM_{kind}"), **arrays}


def draw(robot: Any, camera: Mapping[str, Any], shapes: Iterable[Mapping[str, Any]]) -> np.ndarray:
    model = robot.model
    model.geom("floor").size[:2] = 0  # an endless floor, in squares of a metre
    model.mat_texrepeat[:], model.mat_texuniform[:], model.mat_reflectance[:] = 1, True, 0
    squares = model.texture("texplane").data
    squares[:] = np.maximum(squares, 165)  # grey in place of black, so the robot stands out
    viewer = robot.mujoco_renderer._get_viewer("rgb_array")
    for name, value in camera.items():
        setattr(viewer.cam, name, value)
    for one in shapes:
        viewer.add_marker(**one)
    return viewer.render("rgb_array", camera_id=-1)


def behind_a_car(task: CruiseControl) -> np.ndarray:
    x = task.robot.data.qpos[0]
    car = x + task.robot.model.geom_rbound[1] + task.gap + 0.9  # the gap starts at the torso
    wheels = itertools.product((car - 0.55, car + 0.55), (-0.35, 0.35), [0.2])
    body = shape("BOX", (car, 0, 0.45), (0.9, 0.4, 0.2), 0.84, 0.37, 0, 1)
    cabin = shape("BOX", (car - 0.1, 0, 0.8), (0.45, 0.36, 0.16), 0.6, 0.8, 0.9, 1)
    tyres = (shape("SPHERE", wheel, (0.2, 0.2, 0.2), 0.3, 0.3, 0.3, 1) for wheel in wheels)
    camera = {"lookat": (x + 3.7, 0, 0.9), "distance": 6.2, "elevation": -10, "azimuth": 90}
    return draw(task.robot, camera, [body, cabin, *tyres])


def at_the_line(task: AntCross) -> np.ndarray:
    x, y = task.robot.data.qpos[:2]
    size = (task.REACH - 0.25, task.REACH - 0.25, 0.5)  # less the torso's radius
    line = shape("BOX", (task.LINE, 0, 0), (0.04, 2, 0.01), 0.94, 0.89, 0.26, 1)
    obstacle = shape("CYLINDER", (task.LINE, task.context, 0.5), size, 1, 0.4, 0, 1)
    camera = {"lookat": (x + 1.5, y, 0.3), "distance": 6.5, "elevation": -35, "azimuth": 70}
    return draw(task.robot, camera, [line, obstacle])


def picture(task: RobotTask) -> np.ndarray:
    return behind_a_car(task) if isinstance(task, CruiseControl) else at_the_line(task)
