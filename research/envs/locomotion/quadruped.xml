<!-- A 12 kg quadruped with 0.4 m legs. Only the trunk, the knees and the feet collide, and only with the ground. -->
<mujoco model="quadruped">
  <compiler angle="radian"/>
  <option timestep="0.01" integrator="implicitfast" iterations="6" ls_iterations="6" tolerance="1e-3">
    <flag warmstart="disable"/>
  </option>

  <default>
    <joint armature="0.01"/>
    <geom contype="0" conaffinity="0" rgba="0.25 0.27 0.3 1"/>
    <position kp="25" kv="0.6" forcerange="-30 30"/>
    <default class="roll"><joint axis="1 0 0" range="-0.8 0.8"/></default>
    <default class="pitch"><joint axis="0 1 0" range="-1 2.6"/></default>
    <default class="knee"><joint axis="0 1 0" range="-2.7 -0.6"/></default>
    <default class="hip"><geom type="cylinder" size="0.04" mass="0.7"/></default>
    <default class="thigh"><geom type="capsule" fromto="0 0 0 0 0 -0.2" size="0.02" mass="0.7"/></default>
    <default class="shank"><geom type="capsule" fromto="0 0 0 0 0 -0.2" size="0.011" mass="0.12"/></default>
    <default class="kneecap"><geom type="sphere" size="0.024" mass="0.03" conaffinity="1"/></default>
    <default class="foot">
      <geom type="sphere" pos="0 0 -0.2" size="0.022" mass="0.05" conaffinity="1" rgba="0.9 0.45 0.1 1"/>
    </default>
  </default>

  <worldbody>
    <body name="trunk" pos="0 0 0.3">
      <freejoint/>
      <geom type="box" size="0.16 0.085 0.05" mass="5.3" rgba="0.85 0.87 0.9 1"/>
      <geom type="capsule" fromto="-0.19 0 0 0.19 0 0" size="0.06" mass="0.2" conaffinity="1" rgba="0.85 0.87 0.9 1"/>
      <geom type="sphere" pos="0.23 0 0.03" size="0.03" mass="0.1" rgba="0.9 0.45 0.1 1"/>
      <body name="front_left_hip" pos="0.18 0.05 0">
        <joint name="front_left_roll" class="roll"/>
        <geom class="hip" fromto="0 0 0 0 0.06 0"/>
        <body name="front_left_thigh" pos="0 0.08 0">
          <joint name="front_left_pitch" class="pitch"/>
          <geom class="thigh"/>
          <body name="front_left_shank" pos="0 0 -0.2">
            <joint name="front_left_knee" class="knee"/>
            <geom class="shank"/>
            <geom class="kneecap"/>
            <geom name="front_left_foot" class="foot"/>
          </body>
        </body>
      </body>
      <body name="front_right_hip" pos="0.18 -0.05 0">
        <joint name="front_right_roll" class="roll"/>
        <geom class="hip" fromto="0 0 0 0 -0.06 0"/>
        <body name="front_right_thigh" pos="0 -0.08 0">
          <joint name="front_right_pitch" class="pitch"/>
          <geom class="thigh"/>
          <body name="front_right_shank" pos="0 0 -0.2">
            <joint name="front_right_knee" class="knee"/>
            <geom class="shank"/>
            <geom class="kneecap"/>
            <geom name="front_right_foot" class="foot"/>
          </body>
        </body>
      </body>
      <body name="rear_left_hip" pos="-0.18 0.05 0">
        <joint name="rear_left_roll" class="roll"/>
        <geom class="hip" fromto="0 0 0 0 0.06 0"/>
        <body name="rear_left_thigh" pos="0 0.08 0">
          <joint name="rear_left_pitch" class="pitch"/>
          <geom class="thigh"/>
          <body name="rear_left_shank" pos="0 0 -0.2">
            <joint name="rear_left_knee" class="knee"/>
            <geom class="shank"/>
            <geom class="kneecap"/>
            <geom name="rear_left_foot" class="foot"/>
          </body>
        </body>
      </body>
      <body name="rear_right_hip" pos="-0.18 -0.05 0">
        <joint name="rear_right_roll" class="roll"/>
        <geom class="hip" fromto="0 0 0 0 -0.06 0"/>
        <body name="rear_right_thigh" pos="0 -0.08 0">
          <joint name="rear_right_pitch" class="pitch"/>
          <geom class="thigh"/>
          <body name="rear_right_shank" pos="0 0 -0.2">
            <joint name="rear_right_knee" class="knee"/>
            <geom class="shank"/>
            <geom class="kneecap"/>
            <geom name="rear_right_foot" class="foot"/>
          </body>
        </body>
      </body>
    </body>
  </worldbody>

  <actuator>
    <position name="front_left_roll" joint="front_left_roll"/>
    <position name="front_left_pitch" joint="front_left_pitch"/>
    <position name="front_left_knee" joint="front_left_knee"/>
    <position name="front_right_roll" joint="front_right_roll"/>
    <position name="front_right_pitch" joint="front_right_pitch"/>
    <position name="front_right_knee" joint="front_right_knee"/>
    <position name="rear_left_roll" joint="rear_left_roll"/>
    <position name="rear_left_pitch" joint="rear_left_pitch"/>
    <position name="rear_left_knee" joint="rear_left_knee"/>
    <position name="rear_right_roll" joint="rear_right_roll"/>
    <position name="rear_right_pitch" joint="rear_right_pitch"/>
    <position name="rear_right_knee" joint="rear_right_knee"/>
  </actuator>

  <keyframe>
    <key name="home" qpos="0 0 0.3 1 0 0 0  0.05 0.8 -1.5  -0.05 0.8 -1.5  0.05 0.9 -1.5  -0.05 0.9 -1.5"/>
  </keyframe>
</mujoco>
